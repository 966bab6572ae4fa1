"""The words that every other package uses: signals, outcomes, labels and errors. No I/O."""
