"""The fault test: a busy cluster on loopback, seeded faults, and then checks of all that happened."""
