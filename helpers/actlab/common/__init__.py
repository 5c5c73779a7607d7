"""What every folder needs: errors, the progress line, atomic writes, and a little reading of C++."""
