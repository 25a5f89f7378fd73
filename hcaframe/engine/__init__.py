"""The part of an adapter that no vendor changes: keys, QP states, transports, the fabric and its clock."""
