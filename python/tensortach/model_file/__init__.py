"""The one safetensors reader and writer, and the three formats that are stored in it.

csrc/model_file/ accepts and refuses the same MLP and graph files, so change both together.
"""
