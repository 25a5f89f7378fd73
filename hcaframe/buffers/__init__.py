"""Host memory, rings and declared segment layouts: the abstraction that every plugin builds on."""
