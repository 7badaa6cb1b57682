"""Gymnasium spaces as agents need them: numbered actions, keys, features and masks."""
