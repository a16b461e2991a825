"""What any long computation needs: compilation, threads, memory, limits and progress."""
