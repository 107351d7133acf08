"""Times a fresh container from the end of cloud-init to ready: Muster, its peers and a bare script."""
