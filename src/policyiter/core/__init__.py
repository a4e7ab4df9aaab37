"""What every method shares: errors, reports, solutions, storage and the driver."""
