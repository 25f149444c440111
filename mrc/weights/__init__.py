"""Numbered versions of a model's weights, from a trainer to any number of servers.

The publisher keeps a copy of each version, and tells every subscriber where to read each piece of it: from
the publisher, or from another subscriber that has it. A subscriber's program sees a version only once it is
whole.
"""

from mrc.weights._publisher import Publisher, SubscriberStatus
from mrc.weights._subscriber import Subscriber, Weights
from mrc.weights._tensors import Mismatch

__all__ = ["Mismatch", "Publisher", "Subscriber", "SubscriberStatus", "Weights"]
