"""`--quantize`: rounds a repaired float model to integers, or only its weights. docs/quantization.md explains."""
