"""Exports of a finished dataset in the layouts that other trainers load.

A format is one module in `writers` and one entry in `registry`.
"""
