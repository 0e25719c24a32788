package shop;

import static org.junit.jupiter.api.Assertions.*;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import org.junit.jupiter.api.*;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class CartTest {
    @Test void passes() {}
    @Test void fails() { fail(); }
    @Test void skips() { assumeTrue(false); }
    @Test @Disabled void disabled() {}
    @Test void takesInfo(TestInfo info) {}
    @Test @DisplayName("has a name of its own") void displayed() {}
    @ParameterizedTest @CsvSource({"1, 1", "2, 2"}) void allPass(int a, int b) { assertEquals(a, b); }
    @ParameterizedTest @CsvSource({"1, 1", "2, 3"}) void halfPass(int a, int b) { assertEquals(a, b); }
    @ParameterizedTest(name = "{displayName} [{index}]") @CsvSource({"1", "2"}) void named(int a) { assertEquals(1, a); }
    @RepeatedTest(2) void repeats() {}
}
