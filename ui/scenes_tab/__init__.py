"""The Scenes tab: searching for imagery and fetching it."""
