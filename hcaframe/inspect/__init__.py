"""Ways to look at the adapter: ``decode`` for dumps, ``pictures`` for rings, ``capture`` for packets, ``replay``."""
