package shop;

import static org.junit.jupiter.api.Assertions.fail;

import org.junit.jupiter.api.*;

class OuterTest {
    @Test void passes() {}

    @Nested class Inner {
        @Test void fails() { fail(); }
    }
}
