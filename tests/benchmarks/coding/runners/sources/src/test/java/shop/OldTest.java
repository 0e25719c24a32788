package shop;

import static org.junit.Assert.assertEquals;

import org.junit.*;
import org.junit.runner.RunWith;
import org.junit.runners.Parameterized;

@RunWith(Parameterized.class)
public class OldTest {
    @Parameterized.Parameters(name = "{index}: n={0}") public static Object[] numbers() { return new Object[] {1, 2}; }
    @Parameterized.Parameter public int number;

    @Test public void halfPass() { assertEquals(1, number); }
}
