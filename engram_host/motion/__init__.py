"""Optical flow, the camera's motion, and the registration of glimpses."""
