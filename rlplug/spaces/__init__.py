"""This package encodes Gymnasium's spaces as agents need them: as indices, keys, features and masks."""
