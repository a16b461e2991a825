"""Machinery that knows nothing of learning: compilation, vector code, tiles, threads and memory."""
