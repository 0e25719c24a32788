package shop;

import static org.junit.Assert.assertTrue;

import org.junit.Test;

public class FlakyTest {
    static int tries;

    @Test public void passesSecondTime() { assertTrue(++tries > 1); }
}
