"""The GPU. Nothing here is imported until a program asks for it."""
