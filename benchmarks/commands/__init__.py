"""Every command and its Python call, on a tiny input, a usual one, and one ten times larger."""
