"""Blender as a separate program, because `bpy` requires another Python version than the rest of the project.

`environment` installs Blender's Python environments, `process` starts Blender in one of them, and `program` is the
code that runs there.
"""
