"""What every other folder needs: errors, optional imports, safe writes, the ONNX reader."""
