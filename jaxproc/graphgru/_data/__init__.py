"""From arrays, frames and dates to what the network reads. Host side."""
