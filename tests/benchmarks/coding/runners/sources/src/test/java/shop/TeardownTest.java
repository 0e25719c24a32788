package shop;

import org.junit.jupiter.api.*;

class TeardownTest {
    @Test void passes() {}
    @AfterAll static void breaks() { throw new IllegalStateException(); }
}
