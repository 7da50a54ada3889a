"""Operations with bodies, such as loops, each with its own rules."""
