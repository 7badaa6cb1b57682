"""This package has the replay buffer and the rollout buffer, and the storage that they share."""
