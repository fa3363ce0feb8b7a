"""A .py file as a target of the `ridgeline` command.

The command runs inside Python (host.py). Its kernels are compiled in rehearsals: other processes, in which the CPU
poses as the card and nothing is launched. Only a process that checks or times imports the file for a real device.
"""
