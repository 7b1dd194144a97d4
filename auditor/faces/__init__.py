"""Find the face in a photo, and change its skin tone or replace it with a donor's."""
