"""The code that runs inside Blender's Python.

These modules must be valid Python 3.13. They import only `bpy`, NumPy, Kubric and, by relative imports, each other.
The worker imports `records` and `messages` too, which define what passes between the two processes.
"""
