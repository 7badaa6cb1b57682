"""Importing this registers every plugin's environments with Gymnasium.

So `gymnasium.make("rlplug.gym:rlplug/Breakfast-v0")` works without rlplug's own interface.
"""

import gymnasium

from rlplug.registry.catalog import catalog

for _entry in catalog().entries("env"):
    if _entry.name not in gymnasium.registry:
        gymnasium.register(_entry.name, _entry.offer.target, max_episode_steps=_entry.offer.max_episode_steps)
