"""Turns a Python call's arrays, views and options into one description."""
