"""The composer: a search for a short program over calls of a network that has learned the sub-tasks."""
