"""Operations on boxes, written once above the backends."""
