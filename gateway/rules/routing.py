"""Weighted load balancing that keeps each conversation on one target."""

import hashlib
import math


def rank(conversation: bytes, target: str, weight: int) -> float:
    """Return the target's rank for the conversation, by weighted rendezvous hashing. The lowest rank goes first.

    Every replica agrees without asking another, and adding or removing a target moves only that target's conversations.
    """
    digest = hashlib.blake2b(conversation + b"\0" + target.encode(), digest_size=6).digest()
    return -math.log((int.from_bytes(digest) + 1) / (2**48 + 1)) / weight
