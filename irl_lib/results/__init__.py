"""What a finished run gives: its reward and its pictures. Unlike `algos`, it leaves MPI ranks alone."""
