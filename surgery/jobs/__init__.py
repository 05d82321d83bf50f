"""What the commands and the library's calls do, one module a job."""
