"""What programs call. Each object joins a driver's queue to the engine's context for it."""
