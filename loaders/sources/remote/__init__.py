"""Objects behind s3://, http(s):// and hf:// addresses. All are read by GET, in a way that is safe to fork."""
