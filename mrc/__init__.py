"""Multipath Reliable Connection over ordinary UDP sockets."""
