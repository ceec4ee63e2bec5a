"""From arrays, frames and dates to `Events`, with checks. Host side."""
