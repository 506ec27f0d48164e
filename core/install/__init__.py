"""Checking the required packages, and installing those that are missing."""
