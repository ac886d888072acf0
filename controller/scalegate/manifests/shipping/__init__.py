"""How the extension gets into a head pod: its zip, the volume and the start command."""
