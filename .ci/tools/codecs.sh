# The commands that must read the compressed files that pbstream writes.
debian gzip zstd xz-utils bzip2
