"""What of an easyconfig's patches, excludes and rules another release's tree still needs."""
