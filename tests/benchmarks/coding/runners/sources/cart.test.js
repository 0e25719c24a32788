test("stands alone", () => {});

describe("Cart", () => {
  test("passes", () => {});
  test("passes (or not)", () => expect(1).toBe(2));
  test("fails", () => expect(1).toBe(2));
  test.skip("skips", () => {});
  test.todo("is not written");
  test.each([1, 2])("counts %i", (number) => expect(number).toBe(1));
  test.each([1, 2])("has one name", (number) => expect(number).toBe(1));
});

describe("Outer", () => {
  test("passes", () => {});
  describe("Inner", () => {
    test("fails", () => expect(1).toBe(2));
  });
});
