"""Reading and writing videos, folders of frames and lists of glimpses."""
