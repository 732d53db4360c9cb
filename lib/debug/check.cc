namespace tenon::debug {}
