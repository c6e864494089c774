"""How soon a hot standby commits after its primary is killed, by the size of the state."""
