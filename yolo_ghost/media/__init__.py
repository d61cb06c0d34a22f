"""Images, video, and the sources that users name."""
