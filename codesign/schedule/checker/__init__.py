"""Checks a memory image's program against its graph, with none of the scheduler's code.

It decodes the instructions, runs them on tags in place of values, and orders them only by their
tokens. The scheduler says which block each instruction is meant for, and none of that is believed.
"""
