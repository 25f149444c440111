"""Sends and receives between two ranks. They bypass the queue of collectives, and progress in the engine."""
