"""Reads ONNX files, from disk or the Hugging Face hub, and exports torch modules to ONNX."""
