"""One thin adapter for each environment API, all feeding one recording path."""
